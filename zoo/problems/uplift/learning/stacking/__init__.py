"""Stacking linear models of the gains with the towers, weighted by out-of-fold loss."""
