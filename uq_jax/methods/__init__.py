"""Ways to ensemble, one to a file."""

from uq_jax.methods.catalogue import Catalogue
from uq_jax.methods.ensemble import Ensemble, train_ensemble
from uq_jax.methods.method import FromTrained, Members, Method

__all__ = ["Catalogue", "Ensemble", "FromTrained", "Members", "Method", "train_ensemble"]
