"""`holdshort check`"""

from holdshort.admission.documents import Admitted
from holdshort.cli.data import files, warnings
from holdshort.cli.data.commands import Format
from holdshort.cli.data.terminal import plural, say, say_json
from holdshort.contracts.kinds.base import AdmissionConfig


def check(paths: list[str], site: AdmissionConfig, output: Format) -> int:
    reading = files.admit_all(paths, site)
    report(reading, output)
    return 1 if reading.mistakes else 0


def report(reading: files.Reading[Admitted], output: Format) -> None:
    idle = warnings.about(reading.found)
    if output is Format.JSON:
        resources = [
            {"kind": one.kind.name, "namespace": one.key.namespace, "name": one.key.name}
            for one in reading.found
        ]
        say_json(
            {
                "valid": not reading.mistakes,
                "resources": resources,
                "errors": reading.mistakes,
                "warnings": idle,
            }
        )
    elif reading.mistakes:
        reading.complain()
    else:
        warnings.complain_of(idle)
        doubts = f", {plural(len(idle), 'warning')}" if idle else ""
        say(f"{plural(len(reading.found), 'resource')}, no errors{doubts}")
