name: digest
description: Split a document, summarise its parts in parallel, and merge the summaries.

input_schema:
  type: object
  required: [text, model, part_bytes, max_parts]
  properties:
    text: {type: string, minLength: 1}
    model: {type: [string, "null"], description: With null only the steps that need no model run.}
    part_bytes: {type: integer, minimum: 100, maximum: 8000}
    max_parts: {type: integer, minimum: 1, maximum: 16}

# Reserved before each call, so no retry or bug can spend more.
budget: {tokens: 200000, calls: 24}
timeout: 15m

steps:
  split:
    agent: splitter
    input:
      text: ${{ input.text }}
      part_bytes: ${{ input.part_bytes }}
      max_parts: ${{ input.max_parts }}

  count:
    agent: counter
    input:
      text: ${{ input.text }}

  summarize:
    when: ${{ input.model is not none }}
    for_each: ${{ steps.split.output.parts }}
    concurrency: 4
    agent: summarizer
    input:
      model: ${{ input.model }}
      language: ${{ steps.count.output.language }}
      text: ${{ item }}

  merge:
    when: ${{ input.model is not none }}
    agent: editor
    input:
      model: ${{ input.model }}
      language: ${{ steps.count.output.language }}
      summaries: ${{ steps.summarize.output }}

output:
  summary: ${{ steps.merge.output }}
  part_summaries: ${{ steps.summarize.output }}
  parts_chosen: ${{ steps.split.output.parts | length }}
  parts_found: ${{ steps.split.output.found }}
  counts: ${{ steps.count.output }}
