"""The table that most users read."""

from dataclasses import dataclass, replace
from datetime import datetime

from inferlap.store.tables.base import CaseRow, column


@dataclass(frozen=True, kw_only=True)
class SummaryRow(CaseRow):
    """A row per case and host."""

    table = "summary"

    model: str | None = column("The model's name: by default, its file's name.")
    model_sha256: str | None = column("The hash of the model's content, companion files included.")
    model_bytes: int | None = column("The size of the model's files.")
    backend: str | None = column("The backend's name.")
    runtime_version: str | None = column("The version that the trial's runtime reported.")
    device: str | None = column("The device that was asked for.")
    ran_on: str | None = column("The provider, delegate or device that did the work.")
    delegated_share: float | None = column("The share of the model's operators that a delegate or device took.")
    partitions: int | None = column("How many separate parts of the graph the delegate took.")
    threads: int | None = column("The thread count given to the runtime.")
    batch: int | None = column("The batch size that ran.")
    input_shapes: str | None = column("The shape of each input that ran, as JSON.")
    settings: str | None = column("The whole resolved case, as JSON.")
    axes: str | None = column("The case's value on each key that its sweep varied, as JSON.")
    tags: str | None = column("The sweep's tags, as JSON.")
    host_kind: str | None = column("Equal for hosts with the same hardware.")
    started_at: datetime | None = column("When the cohort began, in UTC.")
    source: str | None = column("`measured` or `imported`.")
    inferlap_version: str | None = column("The version that wrote the row.")
    format_version: int | None = column("The version of these tables.")

    status: str | None = column("`ok`, `failed`, `timeout` or `unsupported`.")
    error: str | None = column("Why the status is not `ok`.")
    warnings: list[str] | None = column("Each as `code: sentence`.")
    budget: str | None = column("The limits on this table's columns, as JSON. A lower one is `at_least.NAME`.")
    within_budget: bool | None = column("Whether every limit holds. Null without a budget.")
    objective: str | None = column("The column by which the sweep ranks its cases. Null stands for `latency_us`.")
    stage: str | None = column("From `tune`: `heat`, `semifinal`, `final` or `confirmation`, whichever gave the row.")

    latency_us: float | None = column("The time of an inference, estimated in the way that `estimate` names.")
    latency_low_us: float | None = column("The low end of its 95% interval.")
    latency_high_us: float | None = column("The high end of its 95% interval.")
    latency_low_projected: bool | None = column("Whether the low end lies below `min_us`, and so is a projection.")
    estimate: str | None = column(
        "`fastest` turns, `all` turns, the `mean` or the median under `load`; once also `quiet` turns."
    )
    items_per_s: float | None = column("`batch` over `latency_us`.")
    count: int | None = column("The number of measured samples.")
    min_us: float | None = column("The fastest measured sample.")
    max_us: float | None = column("The slowest measured sample.")
    mean_us: float | None = column("The mean of all measured samples.")
    std_us: float | None = column("Their population standard deviation.")
    p50_us: float | None = column("Their median, quiet or not.")
    p90_us: float | None = column("Their 90th percentile.")
    p99_us: float | None = column("Their 99th percentile.")
    quiet_share: float | None = column("The share of turns that were quiet.")
    rounds: int | None = column("The number of timing processes, without those that probed for a rate.")
    stop_reason: str | None = column("Which bound ended the timing.")
    init_us: float | None = column("Loading the model and binding its inputs: the median over processes.")
    first_us: float | None = column("A process's first inference: the median over processes.")
    warmup_us: float | None = column("The mean warm-up inference.")
    baseline_id: str | None = column("The case that `ratio` and `output_error` refer to.")
    ratio: float | None = column("Time over the baseline's, from paired turns. Above 1 is slower.")
    ratio_low: float | None = column("The low end of its 95% interval; null if the rounds were too few for one.")
    ratio_high: float | None = column("The high end of its 95% interval.")
    verdict: str | None = column("From `compare`: `pass`, `regression` or `inconclusive`.")
    verdict_reason: str | None = column("Why.")
    output_error: float | None = column("The largest absolute difference from the baseline's outputs.")
    outputs_match: bool | None = column("Whether that is within the tolerance for the type.")

    streams: int | None = column("Under `throughput` and `server`, the sessions that ran at once.")
    throughput_per_s: float | None = column("The inferences that they finished in a second. Each is a whole batch.")
    throughput_per_s_low: float | None = column("Under `throughput`, the low end of its 95% interval.")
    throughput_per_s_high: float | None = column("The high end of that interval.")
    rate_per_s: float | None = column("Under `server`, the rate of arrivals: the given one, or the search's answer.")
    waiting_us: float | None = column("The mean time from when a request was due until a stream was free.")
    lateness_us: float | None = column("The mean time from then until its inference began: the generator's own delay.")
    service_us: float | None = column("The mean time of the inference. The three add up to `mean_us`.")
    overloaded: bool | None = column("Whether requests came faster than they were served. It then meets no budget.")

    quality_reference: str | None = column("The model whose outputs count as right in the quality pass.")
    example_count: int | None = column("The number of examples that the quality pass scored.")
    cosine: float | None = column("The cosine between the outputs and the reference's: the mean over the examples.")
    sqnr_db: float | None = column("Signal over error, each summed over all examples. Infinite without an error.")
    top1_agreement: float | None = column("The share of examples whose largest output is the reference's.")
    top1_agreement_low: float | None = column("The low end of its 95% interval.")
    top1_agreement_high: float | None = column("The high end of its 95% interval.")
    accuracy: float | None = column("The share of examples whose largest output is the label's.")
    accuracy_low: float | None = column("The low end of its 95% interval.")
    accuracy_high: float | None = column("The high end of its 95% interval.")
    accuracy_change: float | None = column("The accuracy less the reference's, on the same examples.")
    accuracy_change_low: float | None = column("The low end of its paired 95% interval.")
    accuracy_change_high: float | None = column("The high end of its paired 95% interval.")
    worst_examples: list[str] | None = column("The examples with the lowest cosine, or else some with a wrong class.")

    cpu_utilization: float | None = column("CPU time over wall time in the measured turns; 2.0 is two busy cores.")
    energy_j: float | None = column("For one inference, above idle. The metric `power_w` names the sensor.")
    peak_rss_bytes: int | None = column("A timing process's peak resident memory: the median over processes.")
    model_rss_bytes: int | None = column("That peak, less the process's size before the load.")
    macs: int | None = column("Multiply-accumulates of convolutions, matrix products and recurrent layers.")
    flops: int | None = column("Twice `macs`, plus the element-wise work.")
    macs_lower_bound: bool | None = column("Whether an operator without a formula is missing from those two.")
    tokens_per_s: float | None = column("The tokens that a language model reads or makes, over `latency_us`.")
    flops_per_s: float | None = column("`flops` over `latency_us`.")

    def warned(self, code: str, sentence: str) -> "SummaryRow":
        """The row with this warning in place of any of that code. An empty sentence only takes the old one away."""
        warnings = list(self.warnings or ())
        if f"{code}: {sentence}" in warnings:
            return self
        others = [each for each in warnings if not each.startswith(f"{code}: ")]
        return replace(self, warnings=[*others, f"{code}: {sentence}"] if sentence else others)
