"""A LangGraph graph as the agent `researcher`."""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from ripieno import Worker, async_http_client
from ripieno.integrations.langgraph import agent

model = ChatOpenAI(model="small", api_key="unused", http_async_client=async_http_client())


async def research(state: MessagesState) -> MessagesState:
    reply = await model.ainvoke(f"Give three facts about: {state['messages'][-1].text}")
    return {"messages": [reply]}


graph = StateGraph(MessagesState).add_node(research).add_edge(START, "research").compile()

worker = Worker()
worker.agent(name="researcher", slots=4)(agent(graph))
worker.run()
