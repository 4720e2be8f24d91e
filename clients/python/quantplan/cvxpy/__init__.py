"""A back end for CVXPY's geometric programs. Importing it adds solve(method="quantplan")."""

import cvxpy

from quantplan.cvxpy.method import solve

cvxpy.Problem.register_solve("quantplan", solve)

__all__ = ["solve"]
