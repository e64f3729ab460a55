"""What a job used of what it held, in the same words in `status`, the pages and mail."""

from treadle.model.reports import JobReport
from treadle.model.resources import GPUS, MEMORY
from treadle.model.units import format_duration, format_memory


def usage_lines(job: JobReport) -> list[tuple[str, str]]:
    """Names and texts, of what is known."""
    usage, parts = job.usage, job.efficiency
    cpu = [format_duration(usage.cpu_s)] * (usage.cpu_s >= 0.1 or parts.cpu is not None)
    if parts.cpu is not None:
        cpu.append(f"{parts.cpu:.0%} of the cores that it held")
    amounts = {"now": usage.memory_mib, "at a task's peak": usage.peak_memory_mib}
    memory = [f"{format_memory(mib)} {when}" for when, mib in amounts.items() if mib]
    if parts.memory is not None:
        memory.append(f"{parts.memory:.0%} of its size")
    gpus = [f"{parts.gpu:.0%} busy"] if parts.gpu is not None else []
    if not gpus and job.started_s is not None and job.size.get(GPUS):
        gpus.append("utilisation not measured")
    if usage.peak_gpu_memory_mib:
        gpus.append(f"{format_memory(usage.peak_gpu_memory_mib)} at a card's peak")
    if parts.idle_gpu_s:
        gpus.append(f"a card has been idle for {format_duration(round(parts.idle_gpu_s))}")
    lines = {"cpu time": cpu, "memory": memory, "gpus": gpus}
    options = " ".join(_option(name, amount) for name, amount in parts.suggested.items())
    found = [(name, ", ".join(texts)) for name, texts in lines.items() if texts]
    return found + [("suggestion", f"{options} would do for the same work")] * bool(options)


def _option(resource: str, amount: float) -> str:
    if resource != MEMORY:
        return f"--{resource} {amount:g}"
    return f"--memory {amount / 1024:.12g}G" if amount >= 1024 else f"--memory {amount:g}M"
