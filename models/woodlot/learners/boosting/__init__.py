"""The learners that do gradient boosting. Their losses are in `woodlot.objectives`.

gradient_boosting.py  Friedman's method, on CART trees
extreme_boosting.py   XGBoost's method, on the trees of `woodlot.trees.boosting`
auto.py               a blend of boosted, smooth and forest models; the default learner
base.py               their base class, and the `fit` that takes the next three
eval_sets.py          `eval_set` and `eval_metric`, and the history of their results
callbacks.py          `callbacks`, and the run that measures and calls them after each round
init_model.py         `init_model`: lines an earlier model up with new rows, and adds rounds to it
staged.py             raw scores and predictions after each round
rounds.py             the round loop with early stopping, which all three share
second_order.py       one fit of XGBoost's method, and the preset that holds its parameters
self_tuning.py        the base class of `extreme_boosting` and `auto`, with monotone constraints
objective_selection.py  chooses a regression objective from the target and a short trial
intercept.py          corrects a regression's base score, and keeps it from going below zero
tuning.py             the steps that tune a blend, on inner folds or on a job's own
inner_folds.py        chooses those inner folds
trials.py             cross-validates the members of a blend in turn, and refits them
members.py            a member of a blend, and the kind that boosts, perhaps from a smooth model
forest_member.py      the kind that is a forest
generated.py          sums, differences, products and ratios of features
blend_weights.py      fits the members' weights
blend.py              the predictor that adds the members up
"""
