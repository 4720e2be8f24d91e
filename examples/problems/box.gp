# The box of greatest volume, for a limited area of wall and of floor.
const A_wall = 200
const A_floor = 50

maximize h*w*d

wall:  2*(h*w + h*d) <= A_wall
floor: w*d <= A_floor
front: 2 <= h/w <= 10
side:  2 <= d/w <= 10
