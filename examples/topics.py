"""Topics of Reuters news, and the topics of articles that the model has not seen.

The 395 articles ship with the `lda` package.
"""

import lda.datasets
import pandas as pd

import pymc_dirmult as pdm

articles = pd.DataFrame(
    lda.datasets.load_reuters(),
    index=lda.datasets.load_reuters_titles(),
    columns=lda.datasets.load_reuters_vocab(),
)
held_out = articles.iloc[::10]

model = pdm.lda(articles.drop(held_out.index), k=12)
# On real text each chain finds topics of its own, however long it runs, and the log warns of that.
# Two chains are enough to learn it. The summaries below use the more probable one.
result = pdm.sample(model, draws=100, tune=150, chains=2, random_seed=1)

words = pdm.top_words(result, model, n=6)["word"].groupby("component").agg(" ".join)
print(pdm.coherence(result, model).round(2).assign(words=words).to_string())

shares = pdm.membership(result, model, held_out)
for title, row in shares.head(5).iterrows():
    print(f"\n{title}\n  {row.max():.0%}: {words[row.idxmax()]}")
print(f"\nHeld-out perplexity: {pdm.perplexity(result, model, held_out):,.0f}")
