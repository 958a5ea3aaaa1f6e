"""A LangGraph graph as the agent `researcher`."""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from ripieno import Context, Worker

worker = Worker()


@worker.agent(slots=4)
async def researcher(ctx: Context, input: str) -> str:
    model = ChatOpenAI(model="small", base_url=ctx.base_url, api_key=ctx.api_key)

    async def research(state: MessagesState) -> MessagesState:
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(research).add_edge(START, "research").compile()
    question, text = {"messages": [f"Give three facts about: {input}"]}, ""
    async for chunk, _ in graph.astream(question, stream_mode="messages"):
        ctx.stream(chunk.text)
        text += chunk.text
    return text


worker.run()
