"""One line of results for each scenario."""

import statistics


def report(scenario: str, columns: list[str]) -> None:
    print(f"{scenario:20}{'   '.join(columns)}", flush=True)


def describe_rounds(brokers: list[str], rounds: list[list[float]], unit: str = "/s") -> list[str]:
    """Each broker's median, and the median and range of the ratio between the first two."""
    medians = [statistics.median(values) for values in zip(*rounds, strict=True)]
    columns = [f"{name} {median:>9,.0f}{unit}" for name, median in zip(brokers, medians, strict=True)]
    if len(brokers) == 2:
        ratios = [ours / theirs for ours, theirs in rounds]
        columns.append(f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    return columns
