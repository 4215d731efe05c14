"""The bodies of control requests. A field that is not named here is ignored."""

from typing import Annotated, Any

from pydantic import AliasGenerator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from outlast.e2b.errors import no_volumes, not_offered
from outlast.e2b.spec import DEFAULT_TIMEOUT_S, Spec, allowed_hosts

Seconds = Annotated[float, Field(ge=0, le=100 * 365 * 86_400)]
MAX_FORKS = 100


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=AliasGenerator(to_camel), validate_by_name=True)


class Network(Body):
    allow_out: list[str] | None = None
    deny_out: list[str] | None = None
    allow_internet_access: bool | None = None
    rules: Any = None
    egress_proxy: Any = None

    def hosts(self, internet: bool | None = None) -> list[str]:
        if self.rules or self.egress_proxy:
            raise not_offered("rules for requests, or another proxy", "List the hosts to allow.")
        has_internet = False not in (internet, self.allow_internet_access)
        return allowed_hosts(has_internet, self.allow_out or (), self.deny_out or ())


class AutoResume(Body):
    enabled: bool = False


class Create(Body):
    template: str = Field(validation_alias="templateID")
    timeout: Seconds = DEFAULT_TIMEOUT_S
    metadata: dict[str, str] | None = None
    env_vars: dict[str, str] | None = None
    allow_internet_access: bool | None = None
    network: Network | None = None
    auto_pause: bool | None = None
    auto_pause_memory: bool | None = None
    auto_resume: AutoResume | None = None
    volume_mounts: Any = None
    iam: Any = None

    def spec(self) -> Spec:
        if self.volume_mounts:
            raise no_volumes()
        if self.iam:
            raise not_offered(
                "workload identities", "Pass what the sandbox needs in its variables."
            )
        return Spec(
            template=self.template,
            metadata=self.metadata or {},
            env=self.env_vars or {},
            network=(self.network or Network()).hosts(self.allow_internet_access),
            timeout=self.timeout,
            pause_at_timeout=bool(self.auto_pause),
            keep_memory_at_timeout=self.auto_pause_memory is not False,
            resume_on_request=bool(self.auto_resume and self.auto_resume.enabled),
        )


class Timeout(Body):
    timeout: Seconds = DEFAULT_TIMEOUT_S


class Memory(Body):
    memory: bool | None = None


class Connect(Timeout, Memory):
    pass


class Fork(Timeout):
    count: int = Field(1, ge=1, le=MAX_FORKS)


class Snapshot(Body):
    name: str | None = Field(None, max_length=200)
