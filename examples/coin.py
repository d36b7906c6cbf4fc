"""A coin shows 9 heads in 12 tosses. Is it biased, and what will the next 5 tosses show?"""

import ppl
from ppl import dist


def coin(tosses, heads=None):
    p = ppl.sample("p", dist.Beta(2, 2))
    ppl.observe("heads", dist.Binomial(tosses, p), heads)


post = ppl.infer(coin, {"tosses": 12, "heads": 9}, seed=0)
print(post.plan, end="\n\n")
print(f"p is {post.exact['p']}, so it favours heads with probability {1 - post.exact['p'].cdf(0.5):.3f}.")
heads = post.predict({"tosses": 5}).exact["heads"]
print(f"The heads in 5 more tosses are {heads}: all 5 with probability {1 - heads.cdf(4):.3f}.")
