# yaml-language-server: $schema=plan.schema.json
name: assistant
description: Talk to a model that has a tool and a colleague.
conversation: {history: 40}
input_schema: {type: string, minLength: 1}
budget: {tokens: 100000}
agents:
  helper:
    # ripieno.toml says which model this is.
    model: default
    prompt: |
      You are a helpful assistant. Reply briefly, in the user's language.
      Never count words or days yourself: your tools do that.
    tools: [days_until]
    delegates: [counter]
steps:
  reply:
    agent: helper
    input:
      messages: ${{ conversation.messages }}
output: ${{ steps.reply.output }}
