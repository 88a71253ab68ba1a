"""Where things are in a Student mixture's arrays.

A row is Gaussian with the covariance Σ / u, where u is Gamma(ν/2, ν/2). All components share one ν.

========== =====================================================================================
statistics count; sums over the rows of log ν, and of the log density's slope and curvature in it;
           then the Gaussian statistics of the rows, each weighted by its u
parameters the Gaussian parameters; ν; and the ν that the Gibbs sampler is to try next, or 0
========== =====================================================================================
"""

LOG_DOF, SLOPE, CURVATURE, SCALED = 1, 2, 3, 4
# In a Gibbs sweep that tries another ν, this line sums the log likelihood ratio.
LOG_RATIO = SLOPE

DOF, PROPOSAL = -2, -1

# The least ν is Cauchy's. At the most, no sample of a usual size tells the tails from a Gaussian's.
LEAST_DOF, MOST_DOF = 1.0, 200.0
# Where a start from labels begins.
FIRST_DOF = 8.0
# The gamma prior of ν (Juárez and Steel 2010), which is cut off at those limits.
PRIOR_SHAPE, PRIOR_RATE = 2.0, 0.1
