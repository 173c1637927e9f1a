"""HTML pages, the folder that holds one, and files for other tools."""
