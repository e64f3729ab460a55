"""A scenario file, run as `treadle simulate` runs it."""

from treadle.simulator.workloads import read_workload


def simulate(path):
    workload = read_workload(path)
    simulation = workload.set_up(None, workload.nodes)
    simulation.run_until(workload.until_s)
    return simulation.result()
