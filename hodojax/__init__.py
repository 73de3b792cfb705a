__version__ = "0.1.0"
from hodojax.model import envs
from hodojax.model.mdp import MDP
from hodojax.planning.hitting import hitting_costs
from hodojax.planning.discounted import value_iteration
