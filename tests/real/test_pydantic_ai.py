"""A real model whose template ignores tools runs pydantic-ai's loop, with no flag and no grammar."""

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import UsageLimits

from harness import serve

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# Left to itself, pydantic-ai asks for forced and strict calls, which a grammar would hold the model to.
UNFORCED = OpenAIModelProfile(supports_forced_tool_choice=False, openai_supports_strict_tool_definition=False)


class Forecast(BaseModel):
    city: str
    celsius: int


def test_a_tool_loop_ends_in_typed_output():
    asked = []

    def get_temperature(city: str) -> str:
        """Get the current temperature in a city."""
        asked.append(city)
        return "17 degrees Celsius"

    with serve(MODEL, "--kv-cache-memory-bytes", "2G") as server:
        provider = OpenAIProvider(base_url=f"{server.url}/v1", api_key="none")
        model = OpenAIChatModel(MODEL, provider=provider, profile=UNFORCED)
        agent = Agent(
            model, tools=[get_temperature], output_type=Forecast, model_settings={"temperature": 0, "max_tokens": 120}
        )
        result = agent.run_sync("What is the temperature in Paris?", usage_limits=UsageLimits(request_limit=4))
    assert asked == ["Paris"]
    assert result.output == Forecast(city="Paris", celsius=17)
