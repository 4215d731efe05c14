"""The tools of a data agent, written for E2B. Nothing here knows of outlast.

docs/how-to/e2b.md has the server's command, and the variables that send this program there.
"""

from e2b_code_interpreter import Sandbox

SALES = "region,units\nnorth,10\nsouth,20\nwest,30\n"
ANALYSIS = """
import csv
total = sum(int(row["units"]) for row in csv.DictReader(open("sales.csv")))
print("total", total, file=open("report.txt", "w"), flush=True)
total
"""


def main() -> None:
    sandbox = Sandbox.create(timeout=3600, metadata={"job": "sales"})
    sandbox.files.write("sales.csv", SALES)
    print("Units sold:", sandbox.run_code(ANALYSIS).text)

    # Every line above is on stable storage by now, so the server may die at any point.
    sandbox.pause()
    sandbox = Sandbox.connect(sandbox.sandbox_id)
    print("After the pause:", sandbox.commands.run("cat report.txt").stdout.strip())
    sandbox.kill()


if __name__ == "__main__":
    main()
