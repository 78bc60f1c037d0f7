#pragma once
#include "http/url.h"
