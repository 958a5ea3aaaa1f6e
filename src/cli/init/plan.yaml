# yaml-language-server: $schema=plan.schema.json
name: keywords
description: Find the words that a text uses most.
input_schema:
  type: object
  required: [text]
  properties:
    text: {type: string}
budget: {tokens: 10000}
steps:
  count:
    agent: counter
    input:
      text: ${{ input.text }}
  report:
    value: ${{ steps.count.output.words }} words, and the commonest is "${{ steps.count.output.commonest }}"
output: ${{ steps.report.output }}
