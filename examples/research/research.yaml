name: research
description: Answers standing questions from a folder of documents, and saves a report with footnotes.
triggers:
  - cron: "0 7 * * *"
    timezone: Asia/Shanghai
    input:
      questions:
        - What is the Acme kettle made of?
        - What do customers say of the Acme kettle?
        - Acme 电水壶保修多久？
input_schema:
  type: object
  properties:
    questions: {type: array, items: {type: string, maxLength: 80}, minItems: 1, maxItems: 20}
  required: [questions]
budget: {usd: 0.50}
memory:
  knowledge: {space: research, writers: [importer, note-taker]}
agents:
  researcher:
    model: small
    max_tokens: 400
    tools: [memory.search]
    prompt: |
      Answer the question in a few plain sentences, in its language. Search first, more than once if you need to.
      Keys that start with `documents/` are the sources, and those that start with `notes/` are what earlier runs learned.
      Build on the notes, and say only what you have found.
  reporter:
    model: small
    max_tokens: 1500
    prompt: |
      Write a short report in Markdown from these answers, with a heading for each topic. Add nothing of your own.
  # Without a prompt, a judge is given one for its work.
  checker: {model: small}
steps:
  import:
    agent: importer
  research:
    after: import
    for_each: ${{ input.questions }}
    agent: researcher
    input: ${{ item }}
    grounded: {judge: checker}
  # The notes are written once the judge has answered, so they keep their sources and their marks.
  note:
    agent: note-taker
    input:
      questions: ${{ input.questions }}
      answers: ${{ steps.research.output }}
  write:
    agent: reporter
    input: ${{ steps.research.output }}
    grounded: {judge: checker}
  save:
    after: write
    agent: publisher
    input: write
output:
  report: ${{ steps.save.output }}
  changed: ${{ steps.import.output }}
  unsupported: ${{ steps.write.unsupported }}
