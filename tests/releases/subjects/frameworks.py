"""An agent in each framework, which has used its tools and now waits for an approval."""

from functools import partial

from tests.releases.apps.app import note
from tests.releases.stage import run
from tests.support.model_server import Call, Reply
from tests.support.worker import wait_until

APP = "frameworks_app.py"


def use(name, answer="", /, **arguments):
    """A turn: the reply, given an ID for its call, and words that must be in the tool's answer."""
    return lambda id: Reply("Next.", [Call(name, id=id, **arguments)]), answer


def use_built_in(type, answer, **fields):
    item = {"type": type, "status": "completed", **fields}
    return lambda id: Reply(thinking=[{**item, "id": id, "call_id": id}]), answer


OWN_TOOLS = [
    use("look", "A17 is open", order="A17"),
    use("charge", "charged 5", order={"id": "A17", "cents": 5}, memo="Zoë's"),
    use("mail", "mailed Ann", to="Ann", copies=1),
    use("mail", copies="Not valid."),
]
BANK = [
    use("balance", "Bo has 12", account="Bo"),
    use("wire", "wired to Bo", account="Bo"),
    use("wire", "The printer jammed.", account="Jo"),
]
CONSULT = use("consult", "expert is done", input="Help.")
DENIED = use("refund", order="denied", cents=8)
GRANTED = use("refund", "refunded 9", order="granted", cents=9)
CREATE = {"type": "create_file", "path": "kept", "diff": "+a mug\n"}
SHOUT = "tr a-z A-Z < kept"
SCRIPTS = {
    "pydantic-ai": [
        *OWN_TOOLS,
        *BANK,
        CONSULT,
        use("keep", "A MUG", text="a mug"),
        DENIED,
        GRANTED,
    ],
    "langchain": [*OWN_TOOLS, *BANK, CONSULT, DENIED, GRANTED],
    "desk": [use("transfer_to_clerk")],
    "openai-agents": [
        *OWN_TOOLS,
        *BANK,
        CONSULT,
        use_built_in("apply_patch_call", "", operation=CREATE),
        use_built_in("shell_call", "A MUG", action={"commands": [SHOUT]}),
        DENIED,
        GRANTED,
    ],
    "expert": [use("mail", "mailed Cy", to="Cy")],
    "deep-agents": [
        *OWN_TOOLS,
        use("write_file", file_path="/workspace/kept", content="a mug"),
        use("execute", "A MUG", command=SHOUT),
        use("task", "teller is done", subagent_type="teller", description="Refund."),
        use("execute", "gum a", command="rev kept"),
    ],
    "teller": [use("mail", "mailed Di", to="Di"), DENIED, GRANTED],
    "summarised": [
        *(use("mail", to=to) for to in "ABC"),
        use("mail", "summary is", to="D"),
        GRANTED,
    ],
    "summary": [],
    "mcp": [*BANK, use("freeze", "Bo is frozen", account="Bo")],
}
"""By the model's name."""

MODELS = {
    "team/with_pydantic_ai": "pydantic-ai",
    "team/with_openai_agents": "openai-agents",
    "team/with_langchain": "langchain",
    "team/with_deep_agents": "deep-agents",
    "team/with_a_summary": "summarised",
    "team/with_mcp": "mcp",
}
RESULTS = {"team": None} | {id: f"{model} is done" for id, model in MODELS.items()}
NOT_YET_RUN = {id: ["refund granted", f"model {model}"] for id, model in MODELS.items()}
NOT_YET_RUN["team/with_deep_agents"] += ["model teller", "model deep-agents"]
NOT_YET_RUN["team/with_mcp"] = ["freeze Bo", "model mcp"]


def script(request):
    """The turn after the last that the request holds. The final one says what it has not heard."""
    note(f"model {(model := request.body['model'])}")
    turns = {f"call_{model}_{number:02}": turn for number, turn in enumerate(SCRIPTS[model])}
    last = max((id for id in turns if id in request.text), default="")
    for id, (reply, _) in turns.items():
        if id > last:
            return reply(id)
    missed = [answer for _, answer in turns.values() if answer not in request.text]
    return Reply(f"{model} missed {missed}" if missed else f"{model} is done")


def fill(stage):
    def asks(id, words):
        state = stage.client.get(id).state()
        questions = [call.model_dump_json() for call in state.pending if call.name == "approval"]
        return state.status == "waiting" and any(words in question for question in questions)

    members = [id.removeprefix("team/") for id in MODELS]
    with stage.running(*run(f"{APP}:team", "team", members=members)):
        stage.wait_for("waiting", "team", *MODELS)
        for id in MODELS:
            if asks(id, "denied"):
                stage.client.get(id).approve(stage.pending(id, "approval"), deny=True)
                wait_until(partial(asks, id, "granted"), f"the second question of {id}")


def move_on(stage, then):
    for id in then.keys() - {"team"}:
        stage.client.get(id).approve(stage.pending(id, "approval"))
    stage.client.get("team").signal("word")
