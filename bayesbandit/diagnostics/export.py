"""An agent's posterior in ArviZ's format."""

from typing import TYPE_CHECKING

from bayesbandit.live.learner import Learner

if TYPE_CHECKING:
    import xarray as xr


def to_datatree(learner: Learner, draws: int) -> "xr.DataTree":
    """Independent draws and pools form one chain: cutting them into several would only flatter R-hat."""
    from arviz_base import from_dict

    latents, statistics = learner.draws(draws)
    return from_dict({"posterior": latents} | ({"sample_stats": statistics} if statistics else {}))
