"""Pictures of a model. Each draws on ``ax``, or on new axes, and returns them."""

from partita.plot.agreement import histogram, moments, projection
from partita.plot.chains import mixing
from partita.plot.collective import activity, contacts, triplets
from partita.plot.curve import learning_curve
from partita.plot.letters import logo
from partita.plot.tiles import filters, images

__all__ = [
    "activity",
    "contacts",
    "filters",
    "histogram",
    "images",
    "learning_curve",
    "logo",
    "mixing",
    "moments",
    "projection",
    "triplets",
]
