from tests.agent.world import world as world
