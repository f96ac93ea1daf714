"""The families of outcomes. Each is one record, in the module of its kind of outcome."""

from stanserve_modelling.regression.families import categories, continuous, counts, zeros
from stanserve_modelling.regression.families.record import Family

FAMILIES: dict[str, Family] = {
    family.name: family for module in (continuous, counts, zeros, categories) for family in module.FAMILIES
}
