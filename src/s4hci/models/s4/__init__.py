"""S4 as published: Fergus, Hogg, Oppenheimer, Brenner & Pueyo (2014), sections II.2 to II.4."""

from s4hci.models.s4.model import S4, S4Filter

__all__ = ["S4", "S4Filter"]
