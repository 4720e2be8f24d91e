# Two pumps share a flow, and each draws power as the cube of its own. A sum on the larger side of
# a constraint makes this a signomial program.
const flow = 30
const loss_new = 0.01
const loss_old = 4 * loss_new  # Linked: it follows loss_new in sweeps and sensitivities.

minimize loss_new*q_new^3 + loss_old*q_old^3

demand: q_new + q_old >= flow
