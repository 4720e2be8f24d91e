# The lightest stepped shaft. Each section carries a torque and a bending moment, the steps between
# sections are limited, and the diameters are whole millimetres.
const n = 4
const moment = [120e3, 310e3, 260e3, 90e3]  # N mm
const torque = 200e3                        # N mm
const length = 150                          # mm
const stress = 90                           # MPa

minimize sum(pi()/4 * d[i]^2 * length for i in 1..n)

strength: 32/pi() * sqrt(moment[i]^2 + torque^2) / d[i]^3 <= stress for i in 1..n
step: max(d[i]/d[i+1], d[i+1]/d[i]) <= 1.1 for i in 1..n-1

integer d
