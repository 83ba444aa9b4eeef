"""The No-U-Turn sampler (Hoffman and Gelman, 2014), kept warm as rows arrive."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from bayesbandit.contracts import Engine, Latents, Posterior
from bayesbandit.errors import InputError, require_count
from bayesbandit.inference.history import History
from bayesbandit.inference.pool import Pool, PoolPosterior
from bayesbandit.inference.target import Target
from bayesbandit.program.program import Program

_STATISTICS = ("diverging", "energy", "acceptance_rate", "n_steps", "tree_depth", "lp", "step_size")
_WARM_UP_NEAR, _WARM_UP_FAR = 8, 60


@dataclass(frozen=True)
class NUTS(Engine):
    """`chains` real chains, for any model with continuous latents and proper priors.

    Their latest `draws` draws each are reweighted by new rows. When those go stale the chains continue, with a
    metric and a step adapted anew. Where the posterior has moved far, as after a large batch, tempering first
    carries the draws there, and the chains restart from some of them. It is the slowest engine, and the one
    whose R-hat and divergences mean what they usually do.
    """

    chains: int = 4
    draws: int = 64
    target_acceptance: float = 0.85
    max_tree_depth: int = 10

    def __post_init__(self) -> None:
        require_count("max_tree_depth", self.max_tree_depth, 1, 20)
        if require_count("chains", self.chains, 1, 1024) * require_count("draws", self.draws, 16, 2**16) % 2:
            raise InputError(f"chains times draws must be even, but it is {self.chains * self.draws}.")
        if not 0 < self.target_acceptance < 1:
            raise InputError(f"target_acceptance must lie between 0 and 1, but it is {self.target_acceptance!r}.")

    def bind(self, program: Program) -> Posterior:
        return _Posterior(program, self)


class _Posterior(PoolPosterior):
    """The pool holds chain after chain, and its `extra` holds their step and statistics."""

    description = "warm-started NUTS chains, whose draws are reweighted between runs"

    def __init__(self, program: Program, engine: NUTS) -> None:
        super().__init__(program, engine.chains * engine.draws, "NUTS()")
        self._engine, self._shape = engine, (engine.chains, engine.draws)

    def init(self) -> Pool:
        return super().init()._replace(extra=(0.5, np.zeros((*self._shape, len(_STATISTICS)))))

    def chains(self, state: Pool) -> tuple[Latents, dict[str, Array]]:
        latents = jax.tree.map(lambda x: x.reshape(*self._shape, *x.shape[1:]), self.points(state)[0])
        statistics = dict(zip(_STATISTICS, jnp.moveaxis(state.extra[1], -1, 0), strict=True))
        return latents, statistics | {"diverging": statistics["diverging"] > 0}

    def refresh(self, key: Array, state: Pool, history: History) -> tuple[Pool, History]:
        temper_key, start_key, run_key = jax.random.split(key, 3)
        moved = (state.due < 0) | jnp.any(history.notes != history.counts)
        # With no new rows nothing is adapted, so successive refreshes are one valid run of each chain.
        pool, history, far = lax.cond(
            moved, lambda: self.temper(temper_key, state, history, 0), lambda: (state, history, jnp.asarray(False))
        )
        restarts = pool.points[jax.random.randint(start_key, self._shape[:1], 0, self.size())]
        starts = jnp.where(far, restarts, state.points.reshape(*self._shape, -1)[:, -1])
        target = Target(self.space, history, history.counts, pool.centred, chunk=128)
        warm_up = jnp.where(far, _WARM_UP_FAR, jnp.where(moved, _WARM_UP_NEAR, 0))
        step = jnp.where(far, pool.step, state.extra[0])
        x, step, statistics = self._run(
            run_key, target, self.coordinates(starts, pool.centred), pool.root, step, warm_up
        )
        points = self.placed(x.reshape(self.size(), -1), pool.centred)
        return pool._replace(points=points, extra=(step, statistics)), history

    def _run(
        self, key: Array, target: Target, starts: Array, root: Array, step: Array, warm_up: Array
    ) -> tuple[Array, Array, Array]:
        """Adapt the step for `warm_up` transitions, and then keep the draws."""
        from blackjax.mcmc import nuts

        engine, centre = self._engine, starts.mean(0)
        density, kernel = target.whitened(centre, root), nuts.build_kernel()

        def transition(key: Array, chain: Any, step: Array) -> tuple[Any, Array]:
            chain, info = kernel(key, chain, density, step, jnp.ones(len(centre)), engine.max_tree_depth)
            facts = info.is_divergent, info.energy, info.acceptance_rate, info.num_integration_steps
            return chain, jnp.array([*facts, info.num_trajectory_expansions, chain.logdensity, step], float)

        def advance(i: Array, carry: tuple[Any, Array, Array, Array]) -> tuple[Any, Array, Array, Array]:
            chains, step, draws, statistics = carry
            keys = jax.random.split(jax.random.fold_in(key, i + warm_up), engine.chains)
            chains, facts = jax.vmap(transition, (0, 0, None))(keys, chains, step)
            surplus = jnp.nan_to_num(facts[:, _STATISTICS.index("acceptance_rate")]).mean() - engine.target_acceptance
            # The gain falls as the warm-up ends, so that the last step is no accident of the last transition.
            step *= jnp.exp(jnp.clip(-i / _WARM_UP_FAR + 0.2, 0.0, 1.0) * (i < 0) * surplus)
            slot = jnp.maximum(i, 0)
            return chains, step, draws.at[:, slot].set(chains.position), statistics.at[:, slot].set(facts)

        chains = jax.vmap(lambda z: nuts.init(z, density))(solve_triangular(root, (starts - centre).T, lower=True).T)
        blank = jnp.zeros((*self._shape, len(centre))), jnp.zeros((*self._shape, len(_STATISTICS)))
        _, step, draws, statistics = lax.fori_loop(-warm_up, engine.draws, advance, (chains, step, *blank))
        return centre + draws @ root.T, step, statistics
