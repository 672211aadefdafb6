"""What the names of LightGBM, XGBoost, CatBoost and scikit-learn are called here.

Their names are never accepted as parameters, because few mean exactly the same. The error names
ours instead. `docs/switching.md` prints these tables, and a test compares the two.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple


class Translation(NamedTuple):
    theirs: str
    """Names, separated by spaces."""
    ours: str = ""
    """The same. An estimator has at most one of them. Empty if there is no counterpart."""
    note: str = ""


_NOT_NEEDED = "None is needed: "

PARAMETERS = [
    Translation(
        "num_boost_round num_iterations num_round num_rounds num_trees iterations max_iter",
        "n_estimators",
    ),
    Translation("eta shrinkage_rate", "learning_rate"),
    Translation("depth", "max_depth"),
    Translation(
        "num_leaves max_leaf_nodes max_leaves",
        "max_leaves max_leaf_nodes",
        "For leaf-wise trees in extreme boosting, also set `grow_policy` to `lossguide` and "
        "`max_depth` to 0",
    ),
    Translation(
        "min_child_samples min_data_in_leaf min_data min_samples_leaf",
        "min_samples_leaf min_child_weight",
        "Extreme boosting sums hessians: 1 for a row under squared error, and at most 0.25 under "
        "log loss",
    ),
    Translation("min_sum_hessian_in_leaf min_sum_hessian", "min_child_weight"),
    Translation("min_split_gain min_gain_to_split min_split_loss", "gamma min_impurity_decrease"),
    Translation("lambda lambda_l2 l2_leaf_reg l2_regularization", "reg_lambda"),
    Translation("lambda_l1", "reg_alpha"),
    Translation(
        "alpha",
        "reg_alpha",
        'But for a quantile, set `objective` to `{"name": "quantile", "params": {"level": 0.9}}`',
    ),
    Translation("bagging_fraction sub_row", "subsample max_samples"),
    Translation("feature_fraction sub_feature", "colsample_bytree max_features"),
    Translation("feature_fraction_bynode max_features", "colsample_bynode max_features"),
    Translation("rsm", "colsample_bylevel"),
    Translation("max_bin border_count", "max_bins"),
    Translation(
        "early_stopping early_stopping_round early_stopping_rounds n_iter_no_change od_wait",
        "early_stopping_rounds n_iter_no_change",
    ),
    Translation("is_unbalance auto_class_weights class_weights", "class_weight"),
    Translation("monotone_constraint monotonic_cst", "monotone_constraints"),
    Translation("loss_function application", "objective"),
    Translation(
        "tweedie_variance_power quantile_alpha",
        "objective",
        'Write it as in `{"name": "tweedie", "params": {"power": 1.3}}`, or with a `level`',
    ),
    Translation("seed random_seed", "random_state"),
    Translation("nthread n_thread num_threads num_thread thread_count", "n_jobs"),
    Translation(
        "categorical_feature categorical_features cat_features enable_categorical",
        note=f"{_NOT_NEEDED}strings and categorical dtypes are categories. Give integer codes such "
        "a dtype, or in the service the type `category`",
    ),
    Translation("num_class num_classes", note=f"{_NOT_NEEDED}the target gives the classes"),
    Translation("use_label_encoder", note=f"{_NOT_NEEDED}labels may be strings"),
    Translation(
        "feature_name feature_names", note=f"{_NOT_NEEDED}a table's columns give the names"
    ),
    Translation(
        "missing use_missing zero_as_missing",
        note=f"{_NOT_NEEDED}NaN and null are missing. Replace any other marker first",
    ),
    Translation(
        "bagging_freq subsample_freq", note=f"{_NOT_NEEDED}`subsample` draws rows in every round"
    ),
    Translation(
        "deterministic force_col_wise force_row_wise",
        note=f"{_NOT_NEEDED}one seed gives one model on any number of threads",
    ),
    Translation("device device_type task_type gpu_id", note=f"{_NOT_NEEDED}fits run on the CPU"),
    Translation(
        "boosting boosting_type booster",
        note=f"{_NOT_NEEDED}boosting adds plain trees. There is no DART, GOSS or linear booster",
    ),
    Translation(
        "subsample_for_bin bin_construct_sample_cnt min_data_in_bin cat_smooth cat_l2 "
        "max_cat_threshold max_cat_to_onehot min_data_per_group",
        note="Leave it out: binning and categorical splits have no such setting",
    ),
    Translation("importance_type", note=f"{_NOT_NEEDED}importances are shares of the total gain"),
    Translation(
        "interaction_constraints linear_tree max_delta_step num_parallel_tree path_smooth",
        note="There is no counterpart",
    ),
]

ARGUMENTS = [
    Translation("eval_X eval_y evals valid_sets X_val y_val", "eval_set"),
    Translation("sample_weight_eval_set", "eval_sample_weight"),
    Translation("valid_names", "eval_names"),
    Translation("metric metrics feval custom_metric", "eval_metric"),
    Translation("xgb_model warm_start", "init_model"),
    Translation("verbosity verbose_eval silent logging_level", "verbose"),
    Translation(
        "init_score base_margin",
        note="For the log of an exposure, use `exposure`. For a model's scores, use `init_model`",
    ),
    Translation("raw_score output_margin", note="Call a boosting estimator's `predict_raw`"),
    Translation("pred_contrib pred_contribs", note="Call `explain`"),
    Translation("pred_leaf pred_interactions", note="There is no counterpart"),
    Translation(
        "num_iteration iteration_range ntree_limit",
        note="A model keeps only its best rounds. `staged_predict` gives the earlier ones",
    ),
]
"""Of `fit` and `predict`."""

ATTRIBUTES = [
    Translation("save_model", note="Call `woodlot.save(model, path)`"),
    Translation("load_model", note="Call `woodlot.load(path)`, which returns the model"),
    Translation(
        "booster_ get_booster",
        note=f"{_NOT_NEEDED}the model itself predicts and explains, and `woodlot.save` writes it",
    ),
    Translation("feature_name_ feature_name feature_names", "feature_names_in_"),
    Translation("n_features_ num_feature num_features", "n_features_in_"),
    Translation(
        "feature_importance get_score get_fscore feature_importances_",
        "feature_importances_ importances",
    ),
]
"""Of a fitted estimator or a loaded model."""

DATA_CONTAINERS = ("Dataset", "DMatrix", "QuantileDMatrix", "Pool")

OBJECTIVES = [
    Translation("regression regression_l2 l2 mse rmse RMSE reg:squarederror reg:linear", "squared"),
    Translation("regression_l1 l1 mae MAE reg:absoluteerror", "absolute"),
    Translation("reg:pseudohubererror", "huber"),
    Translation("reg:quantileerror", "quantile"),
    Translation("count:poisson", "poisson"),
    Translation("reg:gamma", "gamma"),
    Translation("reg:tweedie", "tweedie"),
    Translation(
        "binary binary:logistic multiclass multi:softprob multi:softmax Logloss MultiClass",
        note=f"{_NOT_NEEDED}a classifier minimises log loss",
    ),
]

METRICS = [
    Translation("auc", "roc_auc"),
    Translation("aucpr", "average_precision"),
    Translation("binary_logloss multi_logloss logloss mlogloss", "log_loss"),
    Translation("binary_error multi_error merror", "error"),
    Translation("l2 mean_squared_error", "mse"),
    Translation("l2_root root_mean_squared_error", "rmse"),
    Translation("l1 mean_absolute_error", "mae"),
    Translation("quantile", "pinball"),
]
"""These alone are accepted, because callbacks look results up by them."""


class AdvisesOnAttributes:
    """Adds what to write instead to the `AttributeError` for another library's name."""

    if not TYPE_CHECKING:  # Type checkers would take any name for an attribute.

        def __getattr__(self, name):
            row = _find(name, ATTRIBUTES)
            if (row.ours or row.note) and not hasattr(type(self), name):
                hint = advice(name, ATTRIBUTES, [*vars(self), *dir(type(self))])
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{hint}")
            # A property that failed leads here too, and must keep its own error.
            return object.__getattribute__(self, name)


def our_name(name: str, table: list[Translation], among: Collection[str] | None = None) -> str:
    """Our name for another library's, if it is `among` these. Otherwise the name itself."""
    ours = _find(name, table).ours.split()
    return next((each for each in ours if among is None or each in among), name)


def advice(name: str, table: list[Translation], among: Collection[str] | None = None) -> str:
    """Sentences on what to write in place of another library's name. Empty for an unknown one."""
    row, ours = _find(name, table), our_name(name, table, among)
    if row.ours and ours == name:
        return ""
    sentences = [f"Use {ours!r}" if row.ours else "", row.note]
    return "".join(f" {sentence}." for sentence in sentences if sentence)


def _find(name: str, table: list[Translation]) -> Translation:
    return next((row for row in table if name in row.theirs.split()), Translation(name))
