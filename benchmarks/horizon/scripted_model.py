"""A model that plays a task's reference solution, and knows only the conversation it is sent.

Each call's ID names its turn of the solution, so a lost conversation starts the solution again.
Told that its files are lost, it does as well as an engineer could: it repeats its changes, and
leaves out the reading and the effects that the conversation shows.
"""

import json
import secrets
import time
from dataclasses import dataclass

from benchmarks.horizon.task import Task
from tests.support.model_server import Call, Reply, Request

FILES_LOST = "Your machine was replaced. The files are as at the start, and no service is running."
DONE = "The work is done."
_CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True)
class ScriptedModel:
    task: Task
    seconds_a_turn: float = 0

    def __call__(self, request: Request) -> Reply:
        time.sleep(self.seconds_a_turn)
        reply = self._reply(request.messages)
        said = json.dumps([reply.text, *(call.arguments for call in reply.calls)])
        reply.input_tokens = len(json.dumps(request.body)) // _CHARACTERS_A_TOKEN
        reply.output_tokens = len(said) // _CHARACTERS_A_TOKEN
        return reply

    def _reply(self, messages: list[dict]) -> Reply:
        solution, done, surprise = self.task.solution, set(), None
        for message in messages:
            if message["role"] == "tool":
                number = int(message["tool_call_id"].split("_")[1])
                if solution[number].expect in message["content"]:
                    done.add(number)
                else:
                    surprise = f"Turn {number} went wrong: {solution[number]}\n{message['content']}"
            elif message["role"] == "user" and FILES_LOST in str(message["content"]):
                done = {number for number in done if solution[number].kind != "change"}
                surprise = None
        if surprise:
            return Reply(surprise)
        for number, turn in enumerate(solution):
            if number not in done:
                # As with a real model, asking again gives another ID.
                id = f"turn_{number}_{secrets.token_hex(4)}"
                return Reply(calls=[Call(turn.tool, id=id, **turn.arguments)])
        return Reply(DONE)
