"""Random colour changes, made on the device so that images travel as bytes."""

import jax
import jax.numpy as jnp
from jax import Array


def adjust(images: Array, brightness: Array, saturation: Array) -> Array:
    """Scales brightness, then saturation about the grey. images: 0 to 255; factors: [batch]."""
    images = jnp.clip(images * brightness[:, None, None, None], 0, 255)
    red, green, blue = jnp.split(images, 3, -1)  # on a CPU, a sum over three channels is slow
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    return jnp.clip(grey + saturation[:, None, None, None] * (images - grey), 0, 255)


def jitter(key: Array, images: Array, brightness: float, saturation: float) -> Array:
    """Draws each image's two factors from 1 ± brightness and 1 ± saturation."""
    if not (brightness or saturation):
        return images
    first, second = jax.random.uniform(key, (2, len(images)), minval=-1, maxval=1)
    return adjust(images, 1 + brightness * first, 1 + saturation * second)
