"""Installs into .servers those of the named packages that this machine lacks."""

import argparse
import shutil
import sys
from subprocess import CalledProcessError

from bootstrap.packages import PACKAGES, SERVERS, find
from bootstrap.sources import from_conda, from_debian, run


def install(name: str) -> bool:
    """Tries each source of the package in turn, and says whether one worked."""
    package, folder = PACKAGES[name], SERVERS.resolve() / name
    sources = {
        "Debian": package.debian and shutil.which("apt-get") and from_debian,
        "conda-forge": package.conda and shutil.which("micromamba") and from_conda,
    }
    for origin, source in sources.items():
        if not source:
            continue
        print(f"Installing {package.title} from {origin} into .servers", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        try:
            source(package, folder)
            for program in package.programs:
                run(folder / "bin" / program, package.trial_flag)
        except (OSError, CalledProcessError) as error:
            said = getattr(error, "output", None) or str(error)
            print(f"That failed: {said.strip()[-500:]}", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
        else:
            _link(name)
            return True
    return False


def _link(name: str) -> None:
    """The links come last, so that an interrupted installation is not taken for a whole one."""
    (SERVERS / "bin").mkdir(exist_ok=True)
    for program in PACKAGES[name].programs:
        link = SERVERS / "bin" / program
        link.unlink(missing_ok=True)
        link.symlink_to(f"../{name}/bin/{program}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bootstrap", description=__doc__)
    parser.add_argument("names", nargs="+", choices=PACKAGES, metavar="PACKAGE")
    parser.add_argument("--optional", action="store_true", help="go on without what cannot be had")
    options = parser.parse_args()
    for name in options.names:
        package = PACKAGES[name]
        if not (all(map(find, package.programs)) or install(name) or options.optional):
            sys.exit(f"{package.title} is needed. To get it: {package.advice}.")


if __name__ == "__main__":
    main()
