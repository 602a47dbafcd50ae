"""A small scene and vector files, for the tests of vector labels."""

import json

import numpy as np
import shapely
from rasterio import warp

from tests import synthetic

SCENE_SIZE = 96
SQUARES = [synthetic.make_rectangle(16 * n + 2, 16 * (n * 2 % 6) + 3, 8, 8) for n in range(6)]
SQUARE_CLASSES = ["water", "crop"] * 3


def write_scene(path):
    """Writes a georeferenced scene with nodata in two entire 16-pixel tiles and part of a third."""
    values, _ = synthetic.generate_scene(SCENE_SIZE, SCENE_SIZE)
    values[64:, 80:] = values[40:44, :4] = 0
    return synthetic.write_raster(path, values, **synthetic.make_utm_profile())


def write_geojson(path, shapes, crs="EPSG:32633", **columns):
    """Writes GeoJSON. Unlike `synthetic.write_shapes`, accepts mixed, null and invalid shapes."""
    features = [
        {
            "type": "Feature",
            "geometry": getattr(shape, "__geo_interface__", shape),
            "properties": {name: values[index] for name, values in columns.items()},
        }
        for index, shape in enumerate(shapes)
    ]
    crs_member = {"type": "name", "properties": {"name": crs}}
    collection = {"type": "FeatureCollection", "crs": crs_member, "features": features}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(collection))
    return path


def project_to_degrees(shapes):
    """Projects shapes from the scene's UTM zone to longitude and latitude."""

    def project_points(points):
        return np.transpose(warp.transform("EPSG:32633", "EPSG:4326", *points.T))

    return list(shapely.transform(shapes, project_points))
