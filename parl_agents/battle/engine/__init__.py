"""The compiled part of the simulator.

K is the battles, N the allies, M the enemies, U = N + M the units (allies first), A the actions,
O the size of an observation and S that of the state. Time passes in game loops, 16 to a second.
"""
