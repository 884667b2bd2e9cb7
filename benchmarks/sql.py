"""The `sql` scorer, in its sandbox, beside pydantic-evals calling sqlite3 with no sandbox or limit."""

import random
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from pydantic_evals.evaluators import Evaluator
from suites import evaluate_with_peer, write_jsonl
from workloads import OUTPUT_DIRECTORY, Workload, make_peer, run_workloads

import evaltools as et

DATABASE = "shop.sqlite"
QUERIES = (
    "SELECT count(*), avg(total) FROM orders WHERE total > {}",
    "SELECT city, sum(total) FROM orders JOIN customers ON customers.id = customer WHERE total < {} GROUP BY city",
    "SELECT id, total FROM orders WHERE total > {} ORDER BY total, id LIMIT 20",
)


def create_database(generator: random.Random) -> None:
    with closing(sqlite3.connect(DATABASE)) as connection, connection:
        connection.execute("CREATE TABLE customers (id INTEGER PRIMARY KEY, city TEXT)")
        connection.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, total INTEGER)")
        connection.executemany("INSERT INTO customers VALUES (?, ?)", [(i, f"city {i % 12}") for i in range(200)])
        orders = [(i, generator.randrange(200), generator.randrange(100_000)) for i in range(2_000)]
        connection.executemany("INSERT INTO orders VALUES (?, ?, ?)", orders)


@dataclass
class HasSameRows(Evaluator):
    def evaluate(self, ctx):
        with closing(sqlite3.connect(f"file:{DATABASE}?mode=ro", uri=True)) as connection:
            return Counter(connection.execute(ctx.output)) == Counter(connection.execute(ctx.metadata["reference"]))


def build_workloads(size: int) -> Iterator[Workload]:
    generator = random.Random(size)
    create_database(generator)
    rows = []
    for index, limit in enumerate(generator.sample(range(90_000), size)):
        query = generator.choice(QUERIES)
        output = query.format(limit if index % 4 else limit + 5_000).lower()
        rows.append({"id": str(index), "database": DATABASE, "reference": query.format(limit), "output": output})
    write_jsonl("queries.jsonl", rows)
    outputs = {row["id"]: row["output"] for row in rows}
    yield Workload(
        "sql",
        lambda: et.score("queries.jsonl", scorers=["sql"]).report,
        ["score", "queries.jsonl", "--scorer", "sql", "--to", f"{OUTPUT_DIRECTORY}/run"],
        make_peer(
            "pydantic-evals, no sandbox", "pydantic_evals", lambda: evaluate_with_peer(rows, outputs.get, HasSameRows())
        ),
    )


if __name__ == "__main__":
    run_workloads(build_workloads)
