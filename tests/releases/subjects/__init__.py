"""Each subject has a store of its own in a release's fixture, and a module with these names:

APP           The program in apps/ that defines its tasks.
fill          Leaves runs in a new store.
move_on       Does what those runs wait for, while a later release's worker is up.
RESULTS       What each run then ends with, by its ID. A run whose ID outlast chooses goes by its
              task. It may name runs that an older fixture lacks.
NOT_YET_RUN   The bodies that each run has yet to execute. No other may run.

These are optional:

verify        Checks what else the store holds, unless it was made from the exports.
script        The model.
SANDBOXES     The back ends that its runs need.
POSTGRES      "pgvector", if a plain PostgreSQL server will not do.
EXPORTS_ALL   True for one archive of the whole store, in place of one for each family.
AFTER_IMPORT  The further bodies that run in a store that was made from the exports.
"""

from tests.releases.subjects import (
    crowds,
    frameworks,
    histories,
    sandboxes,
    statuses,
    timers,
    upsets,
)

SUBJECTS = {
    "statuses": statuses,
    "timers": timers,
    "upsets": upsets,
    "frameworks": frameworks,
    "crowds": crowds,
    "histories": histories,
    "sandboxes": sandboxes,
}
