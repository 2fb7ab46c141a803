"""Every form of environment that users bring, behind two interfaces: `Pool` and `JaxEnv`."""
