# The pressure ratios of a compressor with cooling between its stages, for the least work. The best
# stages are all alike.
const stages = 3
const gamma = 1.4
const total_ratio = 27

minimize sum(ratio[i]^((gamma - 1)/gamma) for i in 1..stages)

delivery: prod(ratio[i] for i in 1..stages) >= total_ratio
