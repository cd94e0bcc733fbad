"""Requests about stroke files."""

from trainers.data import Dataset
from trainers.data.chunks import read_in_order
from trainers.data.manifest import is_dataset
from trainers.data.prepare import fingerprint
from trainers.data.selection import Selection
from trainers.data.survey import survey
from trainers.errors import InputError
from trainers.storage import Location

from ..cluster.shared_paths import lasting
from ..data import builtin
from ..data.convert import convert as write_converted
from ..data.download import CREDIT, Download, resolve_classes
from ..data.prepare import prepare_at, warn_about, with_progress
from ..requests.kinds import ConvertRequest, DownloadRequest, InspectRequest, PrepareRequest
from ..requests.results import DataResult, DatasetResult, Downloaded
from .context import Context


def download(request: DownloadRequest, context: Context) -> Downloaded:
    names = resolve_classes([name.strip() for name in request.classes.split(",") if name.strip()])
    folder = lasting(request.folder)
    if not folder.is_local or folder.is_file():
        raise InputError(f"{request.folder} isn't a local folder. Choose one.")
    wanted = Download(folder.path, "raw" if request.raw else "simplified", request.per_class)
    counts = builtin.download(wanted, names, context.terminal)
    return Downloaded(
        out=str(folder), drawings=sum(counts.values()), classes=len(counts), credit=CREDIT
    )


def inspect(request: InspectRequest, context: Context) -> DataResult | DatasetResult:
    sources = request.sources
    if len(sources) == 1 and is_dataset(Location.of(sources[0])):
        return DatasetResult(manifest=dict(Dataset(sources[0], verify=True).manifest))
    found = survey(sources, request.read_options(), "look")
    selection = Selection(found)
    chunks = with_progress(read_in_order(found), found, "Reading", context.terminal)
    for _ in selection.select(chunks):
        pass
    return _findings(selection, context)


def convert(request: ConvertRequest, context: Context) -> DataResult:
    output = context.output(request.out)
    found = survey(request.sources, request.read_options(), "look")
    chunks = read_in_order(found, details=True)
    chunks = with_progress(chunks, found, "Converting", context.terminal)
    return _findings(write_converted(found, chunks, output), context, written=str(output))


def prepare(request: PrepareRequest, context: Context) -> DatasetResult:
    out = lasting(request.out)
    options = request.read_options()
    with context.cluster() as cluster:
        found = fingerprint(request.sources, options)
        manifest = prepare_at(request.sources, options, found, out, cluster, context.terminal)
    return DatasetResult(manifest=dict(manifest), out=str(out))


def _findings(selection: Selection, context: Context, written: str | None = None) -> DataResult:
    report = selection.report()
    bad_rows = selection.audit.bad_rows
    warn_about(report, bad_rows, context.terminal)
    if len(bad_rows) > 5:
        context.terminal.note("--json lists the rest.")
    rows = [row._asdict() for row in bad_rows]
    return DataResult(report=dict(report), bad_rows=rows, written=written)
