"""Random graphs, whose nodes give a new sample each time that they run, as a model would."""

import itertools
import operator
import random
from collections import Counter
from typing import Annotated, TypedDict

from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

from outlast.integrations._common.sync_async import blocking_if, maybe_await


class State(TypedDict):
    said: Annotated[list, operator.add]
    """What each node did: its place, the places that it saw, its answers, receipt and sample."""
    prefix: str


class Output(TypedDict):
    said: Annotated[list, operator.add]


class Generator:
    """Builds the same graph for the same seed. `stop` and `pay` are called by every node."""

    def __init__(self, seed, blocks, stop, pay):
        self._random, self._blocks = random.Random(seed), blocks
        self._stop, self._pay = stop, pay
        self._names = (f"n{number}" for number in itertools.count())
        self._samples, self._seen = Counter(), set()
        self.ran_again = []
        """The nodes that started again after another had seen what they wrote."""

    def graph(self, checkpointer=None, depth=0):
        builder, last = StateGraph(State, output_schema=Output), [START]
        kinds = [self._side_by_side, self._sends, self._loop, self._goto, self._tasks]
        kinds += [self._subgraph] * 2 * (depth < 2)
        for kind in self._random.choices(kinds, k=1 if depth else 2):
            last = kind(builder, last if last[1:] else last[0], depth)
        return builder.compile(checkpointer)

    def _function(self, body):
        return blocking_if(body, blocks=self._blocks)

    def _leaf(self):
        name, questions = next(self._names), self._random.choice([0, 0, 1, 2])

        async def leaf(state):
            place = f"{state['prefix']}/{name}.{len(state['said'])}"
            if place in self._seen:
                self.ran_again.append(place)
            self._seen |= {said[0] for said in state["said"]}
            await maybe_await(self._stop())
            receipt = await maybe_await(self._pay(place))
            answers = [interrupt(f"{place} {number}") for number in range(questions)]
            self._samples[place] += 1
            saw = [said[0] for said in state["said"]]
            return {"said": [[place, saw, answers, receipt, self._samples[place]]]}

        return leaf

    def _add(self, builder, body, after=None):
        name = next(self._names)
        builder.add_node(name, self._function(body) if callable(body) else body)
        if after:
            builder.add_edge(after, name)
        return name

    def _side_by_side(self, builder, after, _depth):
        return [self._add(builder, self._leaf(), after) for _ in range(self._random.randint(1, 3))]

    def _sends(self, builder, after, _depth):
        source, target = self._add(builder, self._leaf(), after), self._add(builder, self._leaf())

        def route(state):
            return [Send(target, {**state, "prefix": f"{state['prefix']}/{x}"}) for x in "ab"]

        builder.add_conditional_edges(source, route)
        return [target]

    def _loop(self, builder, after, _depth):
        again, out = self._add(builder, self._leaf(), after), self._add(builder, self._leaf())

        def route(state):
            latest = [said[0].rpartition(".")[0] for said in state["said"][-2:]]
            return out if len(latest) == 2 and latest[0] == latest[1] else again

        builder.add_conditional_edges(again, route, [again, out, END])
        return [out]

    def _goto(self, builder, after, _depth):
        leaf, target = self._leaf(), self._add(builder, self._leaf())

        async def node(state):
            return Command(update=await leaf(state), goto=target)

        self._add(builder, node, after)
        return [target]

    def _tasks(self, builder, after, _depth):
        tasks = [task(self._function(self._leaf())) for _ in range(2)]

        async def both(state):
            futures = [each(state) for each in tasks]
            results = [f.result() if self._blocks else await f for f in futures]
            return {"said": [said for result in results for said in result["said"]]}

        flow = entrypoint()(self._function(both))
        return [self._add(builder, self._random.choice([both, self._calling(flow)]), after)]

    def _subgraph(self, builder, after, depth):
        inner = [self.graph(depth=depth + 1) for _ in range(self._random.randint(1, 2))]
        return [self._add(builder, self._calling(graph), after) for graph in inner]

    def _calling(self, graph):
        async def node(state):
            call = graph.invoke if self._blocks else graph.ainvoke
            prefix = f"{state['prefix']}/{len(state['said'])}"
            return await maybe_await(call({"said": [], "prefix": prefix}))

        return node
