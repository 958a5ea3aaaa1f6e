name: delimiter
description: Three fallible guesses at the delimiter of a CSV file. Two must agree.
steps:
  guess:
    vote:
      agents: [by-frequency, by-header, by-columns]
      by: ${{ output.delimiter }}
      quorum: 2
    input: ${{ input }}
output:
  delimiter: ${{ steps.guess.output.winner }}
  tally: ${{ steps.guess.output.tally }}
