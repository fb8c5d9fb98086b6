"""Asks one question of an agent of the framework that is named. It knows nothing of tracing."""

import asyncio
import sys

QUESTION = "What is a hook?"


def agent_framework():
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatCompletionClient

    asyncio.run(Agent(OpenAIChatCompletionClient(model="test-model"), name="helper").run(QUESTION))


def semantic_kernel():
    from semantic_kernel.agents import ChatCompletionAgent
    from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion

    agent = ChatCompletionAgent(service=OpenAIChatCompletion(ai_model_id="test-model"), name="helper")
    asyncio.run(agent.get_response(QUESTION))


def crewai():
    from crewai import LLM, Agent, Crew, Task

    agent = Agent(role="helper", goal="Answer.", backstory="None.", llm=LLM("test-model", provider="openai"))
    Crew(agents=[agent], tasks=[Task(description=QUESTION, expected_output="Text.", agent=agent)]).kickoff()


def agno():
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    Agent(name="helper", model=OpenAIChat(id="test-model")).run(QUESTION)


globals()[sys.argv[1]]()
