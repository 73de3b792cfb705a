"""How a recovered model's error, and the regret of planning in it, grow with the error in Q."""

import jax
import numpy as np

import hodojax as hj

jax.config.update("jax_enable_x64", True)

mdp = hj.envs.four_rooms(slip=0.2)
exact = np.asarray(hj.hitting_costs(mdp, tol=1e-10).cost)
q = np.asarray(hj.goal_q_values(mdp, exact))
noise = np.random.default_rng(0).normal(size=q.shape)

errors = []
print("error in Q | complete | mean error of a row | worst entry | arrives | regret")
for size in (0, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2):
    found = hj.recover_model(q * (1 + size * noise), rtol=size)
    wrong = abs(found.mdp.to_dense() - mdp.to_dense())
    errors.append(float(wrong.max()))
    # Plan in the recovered model, and act on that plan in the true one.
    model = hj.MDP.from_dense(found.mdp.to_dense(), width=None)
    policy = hj.hitting_costs(model, throw=False).policy
    cost = np.asarray(hj.policy_costs(mdp, policy, throw=False).cost)[exact > 0]
    arrives = np.isfinite(cost)
    regret = np.mean(cost[arrives] / exact[exact > 0][arrives] - 1)
    print(
        f"{size:10g} | {found.complete.mean():8.0%} | {wrong.sum(-1).mean() / 2:19.0e} | "
        f"{wrong.max():11.0e} | {arrives.mean():7.0%} | {regret:.3%}"
    )
