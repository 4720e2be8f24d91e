# Infeasible: 36 m of fence cannot enclose a rectangle of 100 square metres.
minimize width

area:  width*depth >= 100
fence: 2*(width + depth) <= 36
gate:  width >= 3
