import pandas as pd
import pytest

import tabray
from tests import tables


def test_a_zone_that_training_lacked_is_dropped_with_a_warning(tmp_path):
    frame = tables.only(tables.shop(300), "bought")
    tables.fit_frame(frame, tmp_path, "bought", sets=tables.QUICK)
    model = tabray.load(tmp_path / "run")
    with pytest.warns(UserWarning, match='"when" have a zone'):
        zoned = model.predict(frame.assign(when=frame["when"].dt.tz_localize("Asia/Tokyo")))
    pd.testing.assert_frame_equal(zoned, model.predict(frame))
