# Starts a local Ray instance, or joins the cluster at executor.address.
name: ray
