name: vocabulary
description: Count the words of several texts at once into one key, and say which no earlier task has met.
memory:
  project: {writers: [word-counter]}
  knowledge: {space: vocabulary, writers: [librarian]}
steps:
  count:
    for_each: ${{ input }}
    agent: word-counter
    input: ${{ item }}
  learn:
    after: count # reading memory makes no dependency
    agent: librarian
    input: ${{ memory.project.counts }}
output: ${{ steps.learn.output }}
