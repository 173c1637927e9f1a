"""The layout's rules, checked on the syntax trees."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import s4hci

ROOT = Path(s4hci.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in sorted(ROOT.rglob("*.py"))
    if path != ROOT / "__init__.py"
}
STUB = ast.parse((ROOT / "__init__.pyi").read_text())
HOMES = {node.names[0].name: node.module for node in STUB.body if getattr(node, "module", None)}
# Each imports only from those before it, and the two of a pair not from each other.
LAYERS = (
    "errors text, compute, observation star, geometry, companion, "
    "prepare, io, models, inference, plots, results, "
    "report measure, pipeline simulation, surveys, cli, __main__"
)
DEPTH = {name: depth for depth, layer in enumerate(LAYERS.split(",")) for name in layer.split()}
LAZY = {"centring": "prepare"}  # the one method that imports a later layer, when it is called
FORBIDDEN = {"prepare": {"models"}, "io": {"models"}, "plots": {"inference"}}
FITTING = {"Fit", "fit_sources", "search", "vet", "measure_spectra"}
MODELS = {name for name, home in HOMES.items() if home.startswith("models.")}


def package(module):
    return module.partition(".")[0]


def private(name):
    return name.startswith("_") and not name.endswith("__")


def imports(node, function=None):
    """Each name taken from s4hci, in full and from its home, with the function that the import is in."""
    names = []
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        names = [f"{node.module}.{alias.name}" for alias in node.names]
    elif isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "s4hci":
        names = [f"s4hci.{node.attr}"]
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
        names = [str(getattr(node.args[0], "value", "s4hci.__main__"))]  # a computed name could be anything
    for name in (name.removeprefix("s4hci.") for name in names if name.startswith("s4hci.")):
        if name != "__version__":
            yield f"{HOMES[name]}.{name}" if name in HOMES else name, function
    for child in ast.iter_child_nodes(node):
        yield from imports(child, node.name if isinstance(node, ast.FunctionDef) else function)


def backward_imports(module, tree):
    for name, function in imports(tree):
        own, other = package(module), package(name)
        if (
            other != own
            and DEPTH[other] >= DEPTH[own]
            and LAZY.get(function) != other
            or other in FORBIDDEN.get(own, ())
        ):
            yield name


def private_names(module, tree):
    yield from (name for name, _ in imports(tree) if any(map(private, name.split("."))))
    nodes = list(ast.walk(tree))
    own = {getattr(node, "name", None) or getattr(node, "id", None) for node in nodes}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own |= {node.attr for node in attributes if getattr(node.value, "id", None) == "self"}
    own |= {"_replace", "_asdict", "_fields"}  # public in a named tuple
    yield from (node.attr for node in attributes if private(node.attr) and node.attr not in own)


def named_models(module, tree):
    if package(module) == "inference":
        homes = tuple(f"{HOMES[model]}." for model in MODELS)
        yield from (name for name, _ in imports(tree) if f"{name}.".startswith(homes))
        for node in ast.walk(tree):
            yield from MODELS & {str(getattr(node, field, "")) for field in ("id", "attr", "value")}


def fitting(module, tree):
    """One object owns the fit, and what is only shown is not fitted."""
    for node in ast.walk(tree):
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if called.endswith("model.fit") and module != "inference.fit":
            yield called
        if package(module) in ("plots", "results", "report") and called in FITTING:
            yield called


def test_no_module_imports_itself_by_way_of_others():
    modules = {module.removesuffix(".__init__"): tree for module, tree in TREES.items()}
    needs = {
        module: {
            name if name in modules else name.rpartition(".")[0]
            for name, function in imports(tree)
            if function not in LAZY
        }
        - {module}
        for module, tree in modules.items()
    }
    assert len(list(TopologicalSorter(needs).static_order())) >= len(modules)


def printing(module, tree):
    if package(module) != "cli":
        for node in ast.walk(tree):
            if isinstance(node, ast.Name | ast.Attribute):
                yield from {ast.unparse(node)} & {"print", "sys.stdout", "sys.stderr"}
            elif isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or alias.name for alias in node.names]
                yield from set(map(package, names)) & {"rich", "typer", "click", "pprint"}


@pytest.mark.parametrize("faults", [backward_imports, private_names, named_models, fitting, printing])
def test_the_source_has_no(faults):
    assert len(TREES) > 100
    assert [f"{module}: {fault}" for module, tree in TREES.items() for fault in faults(module, tree)] == []


@pytest.mark.parametrize(
    ("faults", "module", "source"),
    [
        (backward_imports, "io.files", "from s4hci.models.pca import PCA"),
        (backward_imports, "io.files", "import s4hci\ndef f(obs): return s4hci.detect(obs)"),
        (backward_imports, "report.page", "from s4hci import simulate"),
        (backward_imports, "observation", "def plot(): from s4hci.io import read"),
        (private_names, "cli.demo", "from s4hci.io.reader import _helper"),
        (backward_imports, "results.result", "def save(): import_module('s4hci.report.storage')"),
        (backward_imports, "plots.maps", "from s4hci.inference.search import Search"),
        (fitting, "report.page", "search.fit.model.fit(scene)"),
        (private_names, "cli.demo", "settings._helper()"),
        (named_models, "inference.limits", "from s4hci.models import klip"),
        (named_models, "inference.search", "type(model).__name__ == 'S4'"),
        (printing, "io.files", "print(1)"),
        (printing, "io.files", "from rich.console import Console"),
    ],
)
def test_a_fault_is_seen(faults, module, source):
    assert list(faults(module, ast.parse(source)))
