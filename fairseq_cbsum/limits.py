"""The limits on the size of users' input, each with its reason. Larger input is refused at once.

Those of a model's sizes stand beside their fields, in ``config.py``.
"""

# Reading files

# Each tag of a page or a mail is styled in Python.
MAX_TAGS = 200_000
# Style rules with one subject are each tried on every tag.
MAX_STYLE_MATCHES = 5_000_000
# One line, and so one record in any format, is held in memory. --max-record-size changes it.
MAX_LINE_CHARACTERS = 10_000_000
# Each line of a record takes time, however short it is.
MAX_RECORD_LINES = 1_000_000
# A table or a document that is compressed, packed or piped is held in memory.
MAX_HELD_BYTES = 500_000_000
# An archive can hold itself.
MAX_ARCHIVE_DEPTH = 3
# Excel's own limit. A small file can name a far later row.
MAX_SHEET_ROWS = 1 << 20

# Summarizing

# A splice that costs this many nats is as good as forbidden.
MAX_SPLICE_PENALTY = 100
# The search keeps every step of a summary in memory.
MAX_SUMMARY_WORDS = 10_000
# Choosing a sentence compares it with all that are already chosen.
MAX_SENTENCES = 1_000
# About the most memory that one search takes on a CPU, where other programs need some too.
MAX_SEARCH_BYTES = 1_000_000_000
# The same on a GPU, which needs larger batches to be busy.
MAX_GPU_SEARCH_BYTES = 8_000_000_000
# Each scores the whole vocabulary at every word, so a batch of so many takes several minutes.
MAX_HYPOTHESES = 32_000
# In a script without spaces each character is a word for the model, and costs as much time.
MAX_UNSPACED_CHARACTERS = 300_000

# Training and plans

# All pairs are held in memory, and so many are enough to train a new model.
MAX_ADAPT_PAIRS = 20_000
# A plan is read whole.
MAX_PLAN_CHARACTERS = 1_000_000
# Variables could multiply the length of a value.
MAX_PLAN_VALUE = 10_000
# Each seed, test set and system is parsed and hashed.
MAX_PLAN_ITEMS = 1_000
# The tables are made from all records at once.
MAX_PLAN_RECORDS = 20_000
# The time and memory that TOML's parser takes grow with the square of a dotted key's parts.
MAX_PLAN_DOTS_A_LINE, MAX_PLAN_DOTS = 100, 50_000
# More than one machine has cores for; a slip of the finger would exhaust its memory.
MAX_PROCESSES = 128
# Far more articles than any update needs.
MAX_BATCH = 16_384

# Scoring

# ROUGE-L takes quadratic time in the length of a summary.
MAX_SUMMARY_CHARACTERS = 50_000
# It does so once for each reference.
MAX_REFERENCES = 1000
# A whole file is held in memory.
MAX_EXAMPLES = 500_000
# The same, with room for the articles of CNN/Daily Mail's training split.
MAX_FILE_CHARACTERS = 1_250_000_000
# The search for fragments takes quadratic time in texts that repeat a few words over and over.
MAX_FRAGMENT_COMPARISONS = 10_000_000
# Every resampled score is kept, for the percentiles.
MAX_RESAMPLED_SCORES = 50_000_000
# Sums and squares of larger numbers lose their digits.
MAX_METRIC_VALUE = 1e15
# The script keeps a table of every word of a summary against every word of its reference.
MAX_PERL_WORDS = 4000
# METEOR's search for an alignment takes cubic time in how often a word is repeated.
MAX_METEOR_MATCHES = 200_000
# Longer n-grams tell nothing, and each order costs a pass over the texts.
MAX_NGRAM = 9
# The time grows with their number, and more tell nothing new.
MAX_RESAMPLES = 1_000_000

# Analyses and pages

# A key or a rater's answers are read whole.
MAX_STUDY_FILE_CHARACTERS = 5_000_000
# The page holds a row of attention for each word of a summary.
MAX_INSPECTED_WORDS = 500
# The line-up compares every article with every summary.
MAX_MEMORY_PAIRS = 200_000
# A browser holds all of a page's examples at once.
MAX_PAGE_EXAMPLES = 1000
# Each word of an article becomes an element of the page.
MAX_SHOWN_CHARACTERS = 500_000
# Browsers refuse much longer strings.
MAX_PAGE_CHARACTERS = 100_000_000
# A question's file is read whole. It has a line for each entity of one article.
MAX_QUESTION_LINES = 100_000
# The file and all of its words are held in memory. SQuAD 2.0 has 42 million characters.
MAX_SQUAD_CHARACTERS = 100_000_000
# Finding an answer's words takes time in proportion to its paragraph.
MAX_PARAGRAPH_CHARACTERS = 100_000
# A paragraph is split into words again for each of its answers.
MAX_PARAGRAPH_ANSWERS = 1000
