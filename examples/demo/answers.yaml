name: answers
description: Answers questions from documents, with a source or a mark on each sentence.

input_schema:
  type: object
  required: [questions, model, passages]
  properties:
    questions: {type: array, items: {type: string, maxLength: 500}, minItems: 1, maxItems: 20}
    model: {type: [string, "null"], description: With null the best passage stands as the answer.}
    passages: {type: integer, minimum: 1, maximum: 5, description: How many the model reads.}

# Reserved before each call, so no retry or bug can spend more.
budget: {tokens: 200000, calls: 40}
timeout: 30m
memory:
  knowledge: {space: documents, writers: []}

steps:
  question:
    for_each: ${{ input.questions }}
    # One at a time, so that the kill cuts off no call: such a call has no reply to keep, and is made again.
    concurrency: 1
    steps:
      draft:
        agent: writer
        input:
          question: ${{ item }}
          model: ${{ input.model }}
          passages: ${{ input.passages }}
        grounded: {mode: mark, judge: judge}

      # Only the sentences that were checked go on, with their sources and marks. That leaves out what makes
      # no claim, such as a single word, and what only repeats the question.
      answer:
        value: |-
          ${% for claim in steps.draft.claims
              if not claim.supported or claim.source.startswith("memory:knowledge/") %}${{ claim.text }}

          ${% endfor %}

      match:
        when: ${{ steps.answer.claims | selectattr("supported") | list }}
        agent: matcher
        input:
          question: ${{ item }}
          sources: >-
            ${{ steps.answer.claims | selectattr("supported") | map(attribute="passage")
                | chain(steps.answer.claims | selectattr("supported") | map(attribute="document")) | list }}
    output:
      answer: ${{ steps.answer.output }}
      matches_question: ${{ steps.match.output }}

output: ${{ steps.question.output }}
