"""A CrewAI crew as the agent `author`."""

from crewai import LLM, Agent, Crew, Task

from ripieno import SyncContext, Worker

worker = Worker()


@worker.agent(slots=4)
def author(ctx: SyncContext, input: str) -> str:
    # CrewAI gives one HTTP client to its blocking and its async client alike, so it takes the key instead.
    llm = LLM("small", provider="openai", base_url=ctx.base_url, api_key=ctx.api_key)
    # The step has retries of its own.
    writer = Agent(role="Author", goal="Write clearly", backstory="A journalist", llm=llm, max_retry_limit=0)
    task = Task(description="Write up these notes: {notes}", expected_output="A paragraph", agent=writer)
    run = Crew(agents=[writer], tasks=[task], stream=True, tracing=False).kickoff({"notes": input})
    for chunk in run:
        ctx.stream(chunk.content)
    return run.result.raw


worker.run()
